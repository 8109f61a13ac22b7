log:
  path: ../../scenarios/data/flights.csv.gz
  time: scheduled
  provider: carrier
  hotel: dest
  revenue: distance
  outcome:
    column: status
    success:
    - departed
    error:
    - cancelled
period:
  from: '2013-02-01'
economics:
  error_cost: 400
  margin: 12%
  recapture: 30%
rule_sets:
- threshold.yaml
- always.yaml
- learned.yaml
- resilience4j.yaml
- name: every-setting
  description: Every setting of a threshold rule.
  rules:
  - name: route
    scope:
    - provider
    - hotel
    except:
      provider:
      - OO
    when:
      errors: 2
      error_rate: 30%
      transactions: 3
      within: 1d
      last: 20
    block_for: 6h
    probation: 1
    backoff:
      factor: 1.5
      max: 2d
      reset_after: 1d
    update_every: 15m
    delay: 10m
  - scope: provider
    only:
      provider:
      - EV
      - MQ
    when:
      errors: 4
      within: 2h
    block_for: 3h
gates:
- metric: lost_revenue_share
  max: 5%

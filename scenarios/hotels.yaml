# Should provider-hotel rules replace a provider rule?
# Simulated data: each customer searches every provider of a hotel at once, and may prebook and book the cheapest offer.
# Providers have outages, and provider-hotel pairs have invalid mappings and stale inventory.
name: Hotel bookings
log:
  simulate: { seed: 1, rows: 1000000, days: 90, sessions: { parallel: true } }
  session: session
  # A declined card is not caused by the provider, so it counts as neither a success nor an error.
  outcome: { column: status, success: [ok], error: [timeout, mapping_error, sold_out], ignore: [card_declined] }
  # Rules observe the outcomes of every stage, but only bookings earn revenue.
  revenue: { column: revenue, only: { stage: [book] } }

# `fallback.accept`, the share of customers who take another provider's offer, is estimated from the failed searches.
economics:
  error_cost: { by: stage, search: 0, prebook: 5, book: 40 }
  margin: 12%
  currency: USD

rule_sets:
  - ../rules/provider.yaml
  - ../rules/provider-hotel.yaml
  - ../rules/by-stage.yaml
  - ../rules/both.yaml

baseline: provider
gates:
  - { metric: lost_revenue_share, max: 2% }
  - { metric: lost_revenue_share, max: 5%, each: provider }
  - { metric: net_value, min: 0 }

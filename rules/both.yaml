# Combines provider.yaml and provider-hotel.yaml. If either rule blocks a transaction, neither receives its outcome.
description: Handles both provider outages and failures of a single provider-hotel pair.
rules:
  - name: outage
    scope: provider
    when: { errors: 5, error_rate: 30%, within: 15m }
    block_for: 15m
  - name: broken-pair
    scope: provider-hotel
    when: { errors: 2, error_rate: 50%, within: 12h }
    block_for: 6h
    probation: 1
    backoff: { factor: 2, max: 2d, reset_after: 1d }

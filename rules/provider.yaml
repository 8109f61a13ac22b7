# Blocks a whole provider during an outage. Outages are short, so `block_for` is short.
description: A typical first rule, for provider outages.
rules:
  - scope: provider
    when: { errors: 5, error_rate: 30%, within: 15m }
    block_for: 15m

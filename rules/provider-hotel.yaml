# Blocks one hotel at one provider. A pair has little traffic, so the window is long.
description: Handles a hotel with an invalid mapping or contract at one provider.
rules:
  - scope: provider-hotel
    when: { errors: 2, error_rate: 50%, within: 12h }
    block_for: 6h
    # After a block, an error in the first outcome starts another. Each repeated block doubles in duration.
    probation: 1
    backoff: { factor: 2, max: 2d, reset_after: 1d }

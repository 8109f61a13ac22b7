# An example of `learn_from`: searches and checkout calls have separate windows, so that successful searches do not hide
# stale inventory. Either rule blocks every stage of the pair.
# Requires a `stage` column whose value is `search`, `prebook` or `book`.
description: Blocks a provider-hotel pair, with separate thresholds for checkout errors and search errors.
rules:
  - name: checkout-errors
    scope: provider-hotel
    learn_from: { stage: [prebook, book] }
    when: { errors: 2, error_rate: 50%, within: 12h }
    block_for: 6h
  - name: search-errors
    scope: provider-hotel
    learn_from: { stage: [search] }
    when: { errors: 3, error_rate: 50%, within: 6h }
    block_for: 2h

# Found by `stopsell tune`. flights.csv.gz, 1 Jan 2013 to 1 Jan 2014: 336,776 transactions, 8,255 errors (2.45%).
# In training, before 2013-09-12T23:00:00Z, it cuts the error rate by 45.3% for at most 1.97% of revenue.
# On the holdout, it cuts the error rate by 42.7% for at most 1.33% of revenue.
# It exceeded the budget in 2 of the log's 6 segments.
rules:
  - scope: provider
    when: { errors: 3, error_rate: 20%, within: 3h }
    block_for: 6h
    probation: 1
  - scope: provider-hotel
    when: { errors: 1, error_rate: 20%, within: 1d, times_usual: { factor: 3, over: 30d } }
    block_for: 4h
    probation: 1
  - scope: provider-hotel
    when: { consecutive_errors: 2 }
    block_for: 4h

rules:
  - scope: provider
    learned:
      cut_off: 0.01
      base_rate: 3%
      intercept: -3.5
      half_lives: [20m, 4h, 2d, 14d]
      classes: { "de\u0301lai \"amont\"": 2, 'a\u{62}': 0.5 }
      weights:
        key: { rate: [1, 1, 1, 1], outage: [1, 1, 1, 1] }
        all: { rate: [0, 0, 0, 0], outage: [0, 0, 0, 0] }

# One circuit breaker per provider. Paste your Spring Boot properties here to use them as the baseline.
description: A resilience4j circuit breaker, with a sliding window small enough for booking traffic.
rules:
  - scope: provider
    resilience4j:
      slidingWindowSize: 10
      minimumNumberOfCalls: 10
      failureRateThreshold: 50
      waitDurationInOpenState: 300s
      permittedNumberOfCallsInHalfOpenState: 2

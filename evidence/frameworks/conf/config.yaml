defaults:
  - model: small
  - _self_
rate: 0.1
shard: 0

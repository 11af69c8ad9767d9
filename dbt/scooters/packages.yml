packages:
  - local: ../metadag

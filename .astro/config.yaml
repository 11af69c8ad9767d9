project:
  name: metadag

# Compresses every step. By default, steps for a reader on the same node stay uncompressed.
streams:
  "*": {compression: lossless}

# Someone may look in now and then. The simulation never waits, whether or not they do.
listen:
  interface: ${GSTAGE_INTERFACE:-eth0}   # encrypted, so that it can be tunnelled to a workstation
memory: {host: 8 GiB}                    # a few steps are enough
drain_timeout: 0s
streams:
  "*": {on_full: drop}

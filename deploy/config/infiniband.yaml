# One file for every node of a cluster.
backend: cuda                     # fail, rather than fall back to the CPU
listen:
  interface: ${GSTAGE_INTERFACE:-ib0}
  encrypt: false                  # the fabric is trusted; readers still need the secret
memory:
  host: 20%                       # of the job's limit on this node
  device: 5%
cpus: ${GSTAGE_CPUS:-}            # unset: those that the launcher gave the daemon
drain_timeout: 10 min             # the analysis may lag far behind at the end

x-analysed: &analysed
  readers: [analysis]             # its steps are kept even while it restarts

streams:
  flow: *analysed
  particles:
    <<: *analysed
    variables:
      "id*": {compression: none}

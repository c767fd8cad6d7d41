# One machine that also has other work to do. Only this user on this machine can connect.
memory:
  host: 4 GiB     # the store fills up to this in a long run
  device: 1 GiB   # larger steps flow through it in pieces
threads: 4

version: 1
filesystem_policy:
  include_workdir: true
  read_only:
  - /bin
  - /usr
  - /lib
  - /etc
  - /opt
  - /proc
  - /var/log
  - /dev/urandom
  read_write:
  - /home/sandbox
  - /tmp
  - /dev/null
process:
  run_as_user: sandbox
  run_as_group: sandbox
network_policies:
  palisade:
    binaries:
    - path: /**
    endpoints:
    - host: shell.test
      port: 80
    - host: shell.test
      port: 443

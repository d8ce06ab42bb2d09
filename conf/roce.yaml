# RDMA and TCP side by side on one RoCE port, as lnetctl YAML. Replace ens2 with your interface.
#
#   lnet serve --config conf/roce.yaml
#
# Kernel LNet reads the same text from /etc/lnet.conf.

net:
    # The first network gives the node its primary NID.
    - net type: o2ib
      local NI(s):
        - interfaces:
              0: ens2
          lnd tunables:
              # The traffic class that your switches keep lossless. 106 is DSCP 26 with ECN.
              tos: 106
    - net type: tcp
      local NI(s):
        - interfaces:
              0: ens2

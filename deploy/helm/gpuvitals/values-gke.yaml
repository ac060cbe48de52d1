# GKE with Google's drivers. There is no NVIDIA runtime: the library comes from the node's tree,
# and the devices from being privileged.
privileged: true
driverRoot: /home/kubernetes/bin/nvidia

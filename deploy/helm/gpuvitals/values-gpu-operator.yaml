# GPU Operator 26.7 and later. With its NRI plugin there is no such class: set this to "".
runtimeClassName: nvidia
driverRoot: /run/nvidia/driver
# The operator waits for pods with this selector to end before it touches the driver or MIG.
nodeSelector:
  nvidia.com/gpu.deploy.client: "true"

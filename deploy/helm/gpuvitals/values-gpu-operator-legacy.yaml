# GPU Operator before 26.7, which has no label for other people's pods. The pod leaves when the
# operator sends dcgm-exporter away.
runtimeClassName: nvidia
driverRoot: /run/nvidia/driver
nodeSelector:
  nvidia.com/gpu.deploy.dcgm-exporter: "true"

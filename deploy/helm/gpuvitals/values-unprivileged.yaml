# No root and no capabilities in the running container. Xids then come from NVML alone and name no
# task, and MIG instances cannot be read. It needs the NVIDIA runtime, so it does not work on GKE.
privileged: false
prometheusRule:
  without: [GpuKernelLogUnreadable]

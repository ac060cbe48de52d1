# k3s makes this class when it finds the NVIDIA container toolkit, but labels no node:
#   kubectl label node NAME nvidia.com/gpu.present=true
runtimeClassName: nvidia

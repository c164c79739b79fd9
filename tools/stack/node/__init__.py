"""A real node: a kubelet, containerd and a GPU device plugin, confined to namespaces of their own."""

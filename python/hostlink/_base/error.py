class Error(RuntimeError):
    """A failure of the device, the driver or a limit, as opposed to a bad argument.

    Attributes:
        code: "no_device", "out_of_device_memory", "out_of_pinned_memory", "out_of_host_memory",
            "capturing", "cuda", "device_fault", "process_state", "unsupported", "rank_failed",
            "parked", "offloaded" or "unfinished_step".
        cuda_status: The `cudaError_t` behind it, or 0.
    """

    __module__ = "hostlink"

    def __init__(self, message: str, code: str = "cuda", cuda_status: int = 0) -> None:
        super().__init__(message)
        self.code = code
        self.cuda_status = cuda_status

    @property
    def sticky(self) -> bool:
        """Whether every later CUDA call in this process will fail too."""
        return self.code == "device_fault"

"""The plug-ins for torch.distributed.checkpoint."""

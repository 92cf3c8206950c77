"""From files to batches: reader, `Sample`, one warp, padded `Batch`."""

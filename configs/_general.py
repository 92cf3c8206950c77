"""What the general recipes share. "auto" is chosen for the device and the dataset."""

model = dict(size="auto")
image = dict(size="auto")
train = dict(steps="auto", batch="auto")
optimizer = dict(lr=1e-3, vit_lr_scale=0.02, layer_decay=0.9, clip=1.0)
schedule = dict(warmup=0.05)

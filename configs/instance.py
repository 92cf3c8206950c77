"""Instance segmentation, fine-tuned on your own folder."""

task = "instance"
model = dict(size="auto")
image = dict(size="auto", scale=(0.6, 1.5))
train = dict(steps="auto", batch="auto")
optimizer = dict(lr=5e-4, vit_lr_scale=0.04, layer_decay=0.9, clip=0.1)
schedule = dict(warmup=0.05)

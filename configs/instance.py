"""Instance segmentation, fine-tuned on your own folder. "auto" suits the device and the dataset."""

task = "instance"
model = dict(
    size="auto",
    backbone=dict(drop_path=0.0),
    head=dict(denoising=64, suppression=3.0, detections=None, loss=dict(vfl_start=0.1)),
)
image = dict(size="auto", scale=(0.8, 1.25))
train = dict(steps="auto", batch="auto")
optimizer = dict(lr=5e-4, betas=(0.9, 0.95), vit_lr_scale=0.1, layer_decay=0.75, clip=0.1)
schedule = dict(warmup=0.05)

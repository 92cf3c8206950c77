"""EMLR pre-training of a ViT on your own unlabelled images. Fine-tune it with --init."""

task = "emlr"
model = dict(size="s", weights="none")
image = dict(size=224, fit="short", scale=(1.0, 1.05))
train = dict(steps=10_000, batch=64)
optimizer = dict(lr=5e-4, betas=(0.9, 0.95), vit_lr_scale=1, clip=3.0)
schedule = dict(type="WarmupCosineLR", warmup=0.1, restarts=(80 / 300,))

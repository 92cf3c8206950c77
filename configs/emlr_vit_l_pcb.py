"""EMLR pre-training of ViT-L/16 on unlabelled boards, with the teacher's breakpoint at epoch 80."""

task = "emlr"
model = dict(size="l", family="plain", weights="none")
data = dict(folder="pcb_unlabelled")
image = dict(size=224, fit="short", scale=(1.0, 1.05))
train = dict(epochs=300, batch=1024)
optimizer = dict(lr=6e-4, betas=(0.9, 0.95), weight_decay=0.05, vit_lr_scale=1, clip=None)
schedule = dict(type="WarmupCosineLR", warmup=0.1, restarts=(80 / 300,))
runtime = dict(micro_batch=128, evaluations=15)

"""OSPC-seg: UPerNet on ViT-L/16. Give the model of emlr_vit_l_pcb with --init."""

task = "ospc"
model = dict(size="l", encoder="vit", family="plain", head=dict(norm="batch"))
data = dict(folder="pcb")
image = dict(size=224, fit="none", scale=(1.0, 1.0))
train = dict(epochs=60, batch=16)
optimizer = dict(lr=2e-5, weight_decay=0.05, vit_lr_scale=1, layer_decay=0.95, clip=None)
schedule = dict(type="WarmupPolyLR", warmup=0.01, power=1)
runtime = dict(evaluations=12)

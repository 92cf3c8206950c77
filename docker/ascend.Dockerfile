# SAGE for Ascend 910B. Build from the repository's root:
#   docker build -f docker/ascend.Dockerfile -t sage:ascend .
# mx-driving needs Python 3.11 or older and torch 2.8 or older, which rules out newer images.
ARG BASE=ascend/torch-npu:2.7.1.post4-cann9.0.0-910b-ubuntu22.04-py3.11
FROM ${BASE}

COPY . /opt/sage
WORKDIR /opt/sage
# The pins keep pip from replacing the torch that this image's torch-npu was built for.
# The MM libraries bring a second OpenCV, which needs libGL. The one installed last is used.
# hadolint ignore=DL3013
RUN python3 -m pip install --no-cache-dir \
    torch==2.7.1 torchvision==0.22.1 mx-driving==26.2.0.post2 ".[deepspeed]" \
    && python3 -m pip install --no-cache-dir --force-reinstall --no-deps "opencv-python-headless<4.13"

CMD ["tools/sage.sh", "doctor"]

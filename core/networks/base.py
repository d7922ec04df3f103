"""Backbones: from images to features.

All start from random weights, and take images of 16 pixels or more.

- `conv4` has four blocks: a 3 x 3 convolution with 64 channels, BatchNorm, ReLU and a 2 x 2 max-pool. It
  gives 256 features at 40 pixels, and has 0.11 million weights.
- `resnet12` has four residual blocks of 64, 160, 320 and 640 filters, with leaky ReLU and no DropBlock. It
  gives 640 features, and has 12.4 million weights.
- `resnet18`, `resnet34` and `resnet50` are torchvision's (He et al. 2016), without the classifier. They give
  512, 512 and 2,048 features, and have 11.2, 21.3 and 23.5 million weights. ImageNet's stem would divide a
  small image's side by 4, so they start with one 3 x 3 convolution and no pooling, unless `small_stem` is
  false.

The ResNets end in a global average. On a CPU, they train 60 to 280 times as slowly as `conv4`.
"""

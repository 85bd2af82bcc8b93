# A label map of a masked image or ocean cube, by the best of several mixtures.
input:
  path: ../data/cube.zarr
  feature_axis: band
preprocess:
  missing: skip
  scale: standard
  pca: 4
model:
  algorithm: gmm
  n_components: [2, 3, 4, 6, 8, 12]
  random_state: 0
output:
  path: ../out/cube

# A Gaussian mixture on an example store that the job makes for itself.
input:
  path: ../out/example.zarr
  generate: {rows: 1000000, features: 16, clusters: 12}
model:
  algorithm: gmm
  n_components: 12
  covariance_type: full
  random_state: 0
output:
  path: ../out/gmm
  extras: [probabilities, log_density]

# DBSCAN on an example store that the job makes for itself.
input:
  path: ../out/points.zarr
  generate: {rows: 1000000, features: 3, clusters: 12}
model:
  algorithm: dbscan
  eps: auto
  min_samples: 10
output:
  path: ../out/dbscan
  extras: [core]

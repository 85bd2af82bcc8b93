# k-means on an example store that the job makes for itself. Paths start at this folder.
input:
  path: ../out/example.zarr
  generate: {rows: 1000000, features: 16, clusters: 12}
model:
  algorithm: kmeans
  n_clusters: 12
  random_state: 0
output:
  path: ../out/kmeans
  extras: [distances]

# Cosine k-means over a folder of Parquet files with an id and a list column.
input:
  path: ../data/embeddings
  columns: [embedding]
  id: id
model:
  algorithm: kmeans
  metric: cosine
  n_clusters: 2000
  random_state: 0
output:
  path: ../out/embeddings
  extras: [distances]

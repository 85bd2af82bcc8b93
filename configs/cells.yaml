# A hierarchy of cell measurements from many CSV files with the same columns.
input:
  path: ../data/cells/*.csv
preprocess:
  scale: standard
model:
  algorithm: hierarchical
  n_clusters: 8
  random_state: 0
output:
  path: ../out/cells

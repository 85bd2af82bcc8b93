# Places where GPS points gather: at least 20 of them within 50 metres.
input:
  path: ../data/gps.csv
  columns: [lat, lon]
  id: id
preprocess:
  missing: skip
model:
  algorithm: dbscan
  metric: geographic
  eps: 50
  min_samples: 20
output:
  path: ../out/gps
  extras: [core]

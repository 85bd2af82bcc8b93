from sklearn.utils.estimator_checks import parametrize_with_checks

import daskclust as dc


@parametrize_with_checks(
    [dc.KMeans(), dc.GaussianMixture(), dc.DBSCAN(), dc.HierarchicalClustering()]
)
def test_scikit_learn_check(estimator, check):
    check(estimator)

import numpy as np
import pytest
import scipy.sparse
import scipy.special
import torch
import wgnn

RANDOM = np.random.default_rng(1)
# Unsorted, with repeated entries and an empty row.
MATRIX = scipy.sparse.coo_array(
    (RANDOM.normal(size=90), (RANDOM.integers(1, 12, 90), RANDOM.integers(0, 9, 90))), shape=(12, 9)
)
DENSE = MATRIX.toarray()
FORMS = [MATRIX, MATRIX.tocsc(), scipy.sparse.csr_matrix(MATRIX), torch.tensor(DENSE).to_sparse()]

pytestmark = pytest.mark.parametrize("device", ["cpu", "gpu"])


@pytest.mark.parametrize("matrix", FORMS)
def test_spmm(matrix, device):
    x = RANDOM.normal(size=(9, 5))
    np.testing.assert_allclose(wgnn.sparse.spmm(matrix, torch.tensor(x), device=device), DENSE @ x, atol=1e-5)
    np.testing.assert_allclose(wgnn.sparse.spmm(matrix, x[:, 0], device=device), DENSE @ x[:, 0], atol=1e-5)
    largest = (
        np.ma.masked_where(np.repeat(DENSE[:, :, None] == 0, 5, axis=2), DENSE[:, :, None] * x).max(axis=1).filled(0)
    )
    np.testing.assert_allclose(wgnn.sparse.spmm(matrix, x, "max", device=device), largest, atol=1e-5)


def test_sddmm_and_softmax(device):
    left, right = RANDOM.normal(size=(12, 7)), RANDOM.normal(size=(9, 7))
    sampled = wgnn.sparse.sddmm(MATRIX, left, right, device=device)
    np.testing.assert_allclose(sampled.toarray(), left @ right.T * (DENSE != 0), atol=1e-5)
    shares = wgnn.sparse.edge_softmax(MATRIX, device=device).toarray()
    np.testing.assert_allclose(
        shares[1:], scipy.special.softmax(np.where(DENSE != 0, DENSE, -np.inf)[1:], axis=1), atol=1e-6
    )
    assert MATRIX.nnz == 90


def test_bad_input_names_its_cause(device):
    for arguments, cause in [
        ((MATRIX, np.ones((3, 2))), "expected 9 rows"),
        ((DENSE, np.ones((9, 2))), "expected a sparse matrix"),
        ((torch.ones(2, 9).to_sparse(1), np.ones((9, 2))), "found a hybrid tensor"),
        ((MATRIX, np.ones((9, 2)), "median"), "expected sum, mean, max or min"),
    ]:
        with pytest.raises(wgnn.InputError, match=cause):
            wgnn.sparse.spmm(*arguments, device=device)

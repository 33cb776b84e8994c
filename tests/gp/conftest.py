import pytest

from phimap.gp import model


@pytest.fixture
def local(monkeypatch):
    """Send small data down the path for large data, where a dense reference is still cheap."""
    monkeypatch.setattr(model, "EXACT_UP_TO", 0)


@pytest.fixture(params=["exact", "local", "cells", "variance", "none"])
def path(request):
    """The arguments of each way to compute a posterior."""
    if request.param in ("local", "cells"):
        request.getfixturevalue("local")
        return {"n_neighbors": 30} | ({"correction": "cells"} if request.param == "cells" else {})
    return {} if request.param == "exact" else {"correction": request.param}

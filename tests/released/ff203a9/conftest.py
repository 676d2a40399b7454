import pytest

from ..conftest import HERE, restore


@pytest.fixture(scope="session")
def written(stored):
    """What ff203a9 wrote."""
    return stored / "ff203a9"


@pytest.fixture(scope="session")
def new_user(new_user):
    """A user who has this folder's project too."""

    def make():
        user = new_user()
        restore(HERE / "ff203a9/project", user.folder)
        return user

    return make

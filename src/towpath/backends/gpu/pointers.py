"""Finds out what kind of memory a foreign address is, without trusting one answer or starting anything."""

from __future__ import annotations

from towpath.backends.contract import Driver, Pointer, PointerQueries


def confirmed_pointer(driver: Driver, address: int) -> Pointer:
    """Locates an address. A driver may call host memory a device's, so an allocation must confirm that answer."""
    if not isinstance(driver, PointerQueries):
        return Pointer("host")
    claimed = driver.describe_pointer(address)
    if claimed.kind in ("host", "pinned"):
        return claimed
    if claimed.ordinal < len(driver.devices()) and _is_allocated(driver, driver, address, claimed):
        return claimed
    return Pointer("host")


def _is_allocated(driver: Driver, queries: PointerQueries, address: int, claimed: Pointer) -> bool:
    # The query needs a context, even for real device memory. Retaining one that nobody holds would create it.
    if driver.has_context(claimed.ordinal):
        context = driver.retain(claimed.ordinal)
        try:
            return driver.call_in(context, queries.allocation_at, address) is not None
        finally:
            driver.release(claimed.ordinal)
    context = claimed.context or driver.current_context()
    return bool(context) and driver.call_in(context, queries.allocation_at, address) is not None

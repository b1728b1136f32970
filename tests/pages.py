from contextlib import contextmanager

import numpy as np


@contextmanager
def opened(browser, address, width=1280, expected=()):
    """The page, which must log no error and ask for nothing but its own files."""
    address = address if isinstance(address, str) else address.as_uri()
    own = "file:" if address.startswith("file:") else "/".join(address.split("/")[:4])
    page, faults = browser.new_page(viewport={"width": width, "height": 720}), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("request", lambda request: request.url.startswith((own, "data:")) or faults.append(request.url))
    page.goto(address)
    yield page
    page.close()
    assert [fault for fault in faults if not any(word in fault for word in expected)] == []


def scores(length=30):
    table = np.full((length, 5), 0.02)
    table[3:9, 0], table[12:20, 2], table[24:28, 3] = 0.8, 0.9, 0.7
    return range(length), table


def seeks_to(page, seconds):
    page.wait_for_function(
        f"v => v.currentTime == {seconds} && !v.seeking && v.readyState >= 2", arg=page.wait_for_selector("video")
    )

"""The dashboard in headless Chromium."""

import contextlib
import os
import shutil

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from helpers import wait_until

FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage",
    "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1440,1000",
]


@contextlib.contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    program = shutil.which("chromedriver")
    assert program, "chromedriver is not on PATH; tools/packages/test.txt lists what is needed"
    with webdriver.Chrome(service=Service(program), options=options) as driver:
        yield driver


class Dashboard:
    """Every lookup waits for the page, which redraws itself all the time."""

    def __init__(self, driver, url):
        self.driver = driver
        self.url = url

    def script(self, body, *arguments):
        return self.driver.execute_script(body, *arguments)

    def texts(self, selector):
        """Of the elements that are shown, with white space collapsed."""
        texts = self.script("""return [...document.querySelectorAll(arguments[0])]
            .filter((element) => element.checkVisibility()).map((element) => element.innerText)""",
                            selector)
        return [" ".join((text or "").split()) for text in texts]

    def see(self, selector, text=""):
        """Wait for an element that holds the text, and return all of its text."""
        return wait_until(lambda: [found for found in self.texts(selector) if text in found],
                          what=f"{text!r} in {selector}")[0]

    def click(self, selector, text):
        def clicked():
            with contextlib.suppress(StaleElementReferenceException):
                for element in self.driver.find_elements(By.CSS_SELECTOR, selector):
                    if element.text.startswith(text):
                        element.click()
                        self._park_pointer()
                        return True

        wait_until(clicked, what=f"{text!r} in {selector}")

    def point_at(self, selector):
        """Move the pointer there. Returns actions, to go on with."""
        self.see(selector)
        element = self.driver.find_element(By.CSS_SELECTOR, selector)
        webdriver.ActionChains(self.driver, duration=0).move_to_element(element).perform()
        return webdriver.ActionChains(self.driver, duration=0)

    def _park_pointer(self):
        """A list holds still under the pointer."""
        actions = webdriver.ActionChains(self.driver, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(0, 0)
        actions.perform()

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def focused(self):
        return self.driver.switch_to.active_element.accessible_name.strip()

    def tab_to(self, name):
        for _ in range(60):
            if self.focused() == name:
                return
            self.press(Keys.TAB)
        raise AssertionError(f"Tab does not reach {name!r}")

    def load(self):
        """Afresh, and signed out."""
        self.driver.get(f"{self.url}icon.svg")
        self.script("sessionStorage.clear(); localStorage.clear()")
        self.driver.get(self.url)
        self.see("#sign-in")

    def sign_in(self, token):
        self.load()
        self.press(token, Keys.ENTER)
        self.see("main h1", "Queues")

    def go(self, address):
        self.script("location.hash = arguments[0]", address)

    def problems(self):
        """What the console has said since the last call, but for HTTP errors."""
        return [entry["message"] for entry in self.driver.get_log("browser")
                if entry["source"] != "network"]

"""What an operator does in a browser."""


def faults_of(page):
    """Return a list that collects the script's errors, and what the security policy forbids."""
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    return faults


def click(page, name, role="link"):
    page.get_by_role(role, name=name).first.click()


def confirm(page, label):
    """Press a button and confirm it. Return the warning that the console showed first."""
    page.get_by_text(f"{label}…").first.click()
    warning = page.locator(".confirm[open] form").inner_text()
    page.locator(".confirm[open] button").click()
    return warning


def fits(page):
    """Return whether the page can be read without scrolling sideways."""
    page.wait_for_load_state()
    wide = "e => e.scrollWidth > e.clientWidth + 1"
    return not page.evaluate(f"[...document.querySelectorAll('html, .card')].some({wide})")


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")

"""Reading and clicking the calendar in a browser."""

from playwright.sync_api import expect

DAY_WIDTH = 20


def box_of(locator):
    """A redraw between finding an element and measuring it leaves it without a box, so it is found again."""
    return next(filter(None, (locator.bounding_box() for _ in range(5))))


class CalendarPage:
    def __init__(self, page, frame=None):
        self.page, self.frame = page, frame or page
        self.details = self.frame.locator("#details")

    def row(self, model):
        return self.frame.locator(".row").filter(has=self.frame.get_by_text(model, exact=True))

    def days(self, model):
        """Each stretch of days in sight, as a screen reader would name it."""
        expect(self.row(model)).to_be_visible()
        return self.row(model).evaluate("row => [...row.querySelectorAll('[role=img]')].map(days => days.title)")

    def choose(self, model, first, last=None):
        """Days count from 1, the model's first."""
        self.row(model).locator(".name").hover()
        box = box_of(self.row(model).get_by_role("img").first)
        self.page.mouse.move(box["x"] + (first - 0.5) * DAY_WIDTH, box["y"] + 10)
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + ((last or first) - 0.5) * DAY_WIDTH, box["y"] + 10)
        self.page.mouse.up()

    def form(self):
        """The run that is offered, as its conf."""
        fields = {name: self.frame.locator(f"#trigger [name={name}]") for name in ("start_date", "end_date", "select")}
        return {name: value for name, field in fields.items() if (value := field.input_value())}

    def fact(self, name):
        return self.details.locator(f"dt:text-is('{name}') + dd")

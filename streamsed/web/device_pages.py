"""The routes for signing in and out, the list of devices, and trusting the certificate."""

from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from streamsed.web.access import Password, may_look, unlock_settings
from streamsed.web.actions import Form
from streamsed.web.address import Address
from streamsed.web.certificate import OwnCertificate
from streamsed.web.devices import Devices
from streamsed.web.microphones import Microphones
from streamsed.web.rendering import Renderer, form_of, own_path, posted, qr_code
from streamsed.web.wall import Wall


class DevicePages:
    def __init__(
        self,
        devices: Devices,
        microphones: Microphones,
        wall: Wall,
        password: Password,
        address: Address,
        certificate: OwnCertificate | None,
        renderer: Renderer,
    ) -> None:
        self._devices, self._microphones, self._password = devices, microphones, password
        self._address, self._certificate, self._renderer = address, certificate, renderer
        self._wall = wall

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/login", self._login, methods=["GET", "POST"]),
            Route("/logout", posted(self._logout), methods=["POST"]),
            Route("/devices", self._list),
            Route("/devices/address.svg", self._qr_code),
            Route("/trust", self._trust),
            Route("/trust/streamsed.crt", self._authority),
        ]

    async def _login(self, request: Request) -> Response:
        target, code = own_path(request.query_params.get("next", "")), 200
        if not self._password.present():
            return RedirectResponse(target, 303)
        if request.method == "POST":
            guess = (await form_of(request)).get("password", "")
            code = 429 if self._password.wait_s else 401
            if self._password.accepts(guess):
                if not may_look(request):
                    agent = request.headers.get("user-agent", "")
                    request.session["login"] = self._devices.sign_in(agent)
                unlock_settings(request)
                return RedirectResponse(target, 303)
        wait_s, has_warning = self._password.wait_s, self._certificate is not None
        page = self._renderer.open_page(
            "login", code, refusal=code, wait_s=wait_s, has_warning=has_warning
        )
        if code == 429:
            page.headers["Retry-After"] = str(wait_s)
        return page

    def _logout(self, request: Request, form: Form) -> str:
        """This device, or the one that the form names."""
        own = self._own_login(request)
        self._devices.sign_out(login := form.get("login", own))
        return f"/login?next={quote('/')}" if login == own else "/devices"

    def _own_login(self, request: Request) -> str:
        return str(request.session.get("login", ""))

    def _list(self, request: Request) -> Response:
        return self._renderer.page(
            request,
            "devices",
            devices=self._devices,
            microphones=self._microphones,
            wall=self._wall,
            own=self._own_login(request),
            address=self._address.for_phones,
            has_warning=self._certificate is not None,
        )

    def _qr_code(self, _: Request) -> Response:
        if self._address.for_phones is None:
            raise HTTPException(404, "Only this machine can reach the page.")
        return qr_code(self._address.for_phones)

    def _trust(self, _: Request) -> Response:
        return self._renderer.open_page("trust", fingerprint=self._own().fingerprint())

    def _authority(self, _: Request) -> Response:
        return Response(self._own().authority_der(), media_type="application/x-x509-ca-cert")

    def _own(self) -> OwnCertificate:
        if self._certificate is None:
            raise HTTPException(404, "This page has no certificate of streamsed's making.")
        return self._certificate

from nova_gpu.broker.api.route import Route

ROUTES: tuple[Route, ...] = ()

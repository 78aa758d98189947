"""The Research page's view of one of the visitor's own clips. No request names a path on the server."""

from fastapi import APIRouter, Depends

from deepfake_loc.ui.dependencies import require_private_mode
from deepfake_loc.ui.routes.research import imports, inspection

router = APIRouter(dependencies=[Depends(require_private_mode)])
for module in imports, inspection:
    router.include_router(module.router, prefix="/research/clips/{clip_id}")

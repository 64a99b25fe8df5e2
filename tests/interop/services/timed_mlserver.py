from mlserver import MLModel
from mlserver.types import InferenceResponse
from timed_work import block


class Blocking(MLModel):
    async def predict(self, request):
        record = block(request.parameters.model_dump())
        return InferenceResponse(model_name=self.name, parameters=record, outputs=[])

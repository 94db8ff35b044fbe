// Pushes three scores towards their labels: the daemon gives the gradient and takes the Adam steps.
//
//     cc example.c $(pkg-config --cflags --libs tensord) -o example && ./example
#include <stdio.h>
#include <tensord.h>

static TensordStatus prepare(Tensord *client) {
    const float labels[] = {1, -1, 1};
    const float scores[] = {0, 0, 0};
    const TensordRequest optimizer = {.method = "PUT",
                                      .path = "/v2/optimizers/{name}",
                                      .name = "example",
                                      .json = TENSORD_JSON({"params" : ["scores"], "lr" : 0.1})};
    TensordTensor tensor = {
        .name = "labels", .datatype = TENSORD_FP32, .rank = 1, .shape = {3}, .data = labels};
    TensordStatus status = tensord_put(client, &tensor, NULL);
    tensor.name = "scores";
    tensor.data = scores;
    if (status == TENSORD_OK) status = tensord_put(client, &tensor, NULL);
    if (status == TENSORD_OK) status = tensord_request(client, &optimizer, NULL);
    return status;
}

static TensordStatus train(Tensord *client) {
    const TensordTensor inputs[] = {{.name = "y_pred", .resident = "scores"},
                                    {.name = "y_true", .resident = "labels"}};
    TensordReply *reply = NULL;
    TensordStatus status = tensord_call(client, "squared_hinge_loss_grad", inputs, 2, NULL, &reply);
    if (status != TENSORD_OK) return status;
    printf("loss %.4f\n", *(const float *)tensord_find(reply, "loss")->data);

    TensordTensor gradient = *tensord_find(reply, "grad_y_pred");
    gradient.name = "scores";
    status = tensord_step(client, "example", &gradient, 1, NULL, NULL);
    tensord_free(reply);
    return status;
}

int main(void) {
    Tensord *client = NULL;
    TensordStatus status = tensord_open(&client, NULL);
    if (status == TENSORD_OK) status = prepare(client);
    for (int step = 0; step < 12 && status == TENSORD_OK; step++) status = train(client);
    if (status != TENSORD_OK) fprintf(stderr, "example: %s\n", tensord_error(client)->message);
    tensord_close(client);
    return status != TENSORD_OK;
}

#include "tests/api/sample_state.h"

#include "tests/api/api.h"
#include "tests/api/steps.h"

#define ODD_NAME "%22a%2F..%5C%C3%A9"
#define GROUPS "{'groups':[{'params':['half'],'lr':0.5},{'params':['b']}],'lr':0.25,'amsgrad':true}"
#define STEP(optimizer) "POST /v2/optimizers/" optimizer "/step"

void create_sample_state(void) {
    expect("PUT /v2/tensors/" ODD_NAME "?datatype=INT64&ttl=1000000", "[[9007199254740993],[-1]]");
    expect("PUT /v2/tensors/empty?shape=0,3&fill=0");
    expect("PUT /v2/tensors/half?datatype=BF16", "[1,2]");
    expect("PUT /v2/tensors/b", "1", .headers = {"Idempotency-Key: sample"});
    expect("PUT /v2/optimizers/adam", GROUPS);
    expect(STEP("adam"), "{'inputs':{'half':[1,-1]}}");
    expect("PATCH /v2/optimizers/adam", "{'lr':0.125}");
    put_tensor("w", "[8,-16]");
    expect("PUT /v2/optimizers/opt",
           "{'params':['w'],'algorithm':'sgd','lr':1,'momentum':0.5,'accumulate':2}");
    for (int i = 0; i < 3; i++)
        expect(STEP("opt"), format("{'inputs':{'w':[2,4]},'parameters':{'worker':%d}}", i));
    expect("PUT /v2/models/shift",
           "{'inputs':[{'name':'x','datatype':'FP32','shape':[]}],'steps':[" BINARY("add", "x", "b",
                                                                                    "y") "]}");
}

void expect_sample_state(void) {
    expect("GET /v2/tensors/" ODD_NAME, NULL,
           "{'datatype':'INT64','shape':[2,1],'data':[9007199254740993,-1]}");
    expect("GET /v2/tensors/empty", NULL, "{'shape':[0,3]}");
    expect("GET /v2/tensors/half", NULL, "{'datatype':'BF16','data':[0.5,2.5]}");
    expect(INFER("shift"), "{'inputs':{'x':2}}", "{'outputs':[{'name':'y','data':[3]}]}");
    expect("PUT /v2/optimizers/adam", GROUPS, "{'step':1,'groups':[{'lr':0.5},{'lr':0.125}]}");
    expect("PATCH /v2/optimizers/adam", "{'lr':1}", "{'groups':[{'lr':0.5},{'lr':1}]}");
    expect(STEP("adam"), "{'inputs':{'half':[0,0],'b':1},'outputs':['half','b']}",
           "{'outputs':[{'data':[0.1650390625,2.828125]},{'data':[0.0]}]}");
    expect("DELETE /v2/optimizers/adam");
    expect("DELETE /v2/tensors/b", NULL, "409 conflict: stored program");
    expect(STEP("opt"), "{'inputs':{'w':[2,4]},'parameters':{'worker':2}}", "409 already_applied");
    expect(STEP("opt"), "{'inputs':{'w':[4,8]},'outputs':['w']}",
           "{'parameters':{'step':2},'outputs':[{'data':[2,-28]}]}");
}
